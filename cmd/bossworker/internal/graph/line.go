package graph

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// parse fills a job from its JSON object. The name of a member may have any letter
// case, and "-" for "_".
func (j *Job) parse(line string) error {
	if !utf8.ValidString(line) {
		return errors.New("it is not UTF-8, as JSON must be")
	}
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber()
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return errors.New(`want one JSON object on each line, as in {"name": "b", "command": "make", "after": ["a"]}`)
	}
	var seen []string
	for decoder.More() {
		key, err := decoder.Token()
		var value any
		if err == nil {
			err = decoder.Decode(&value)
		}
		if err != nil {
			return fmt.Errorf("it is not JSON: %w", err)
		}
		member := strings.ReplaceAll(strings.ToLower(fmt.Sprint(key)), "_", "-")
		if slices.Contains(seen, member) || len(seen) == maxMembers {
			return fmt.Errorf("the member %s is one too many", quote(fmt.Sprint(key)))
		}
		seen = append(seen, member)
		if err := j.set(member, value); err != nil {
			return fmt.Errorf("%s: %w", quote(fmt.Sprint(key)), err)
		}
	}
	if _, err := decoder.Token(); err != nil {
		return errors.New("the object does not end on its line")
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("more follows the object")
	}
	return j.checkCommand()
}

// maxMembers is more than there are options.
const maxMembers = 50

func (j *Job) checkCommand() error {
	if strings.TrimSpace(j.ShellLine) == "" && (len(j.Words) == 0 || j.Words[0] == "") {
		return errors.New(`it has no "command"`)
	}
	if strings.Contains(j.ShellLine+strings.Join(j.Words, ""), "\x00") {
		return errors.New("a command cannot hold a NUL")
	}
	return nil
}

func (j *Job) set(member string, value any) (err error) {
	if value == nil {
		return nil
	}
	switch member {
	case "name":
		j.Name, err = scalar(value)
	case "command":
		if line, ok := value.(string); ok {
			j.ShellLine = line
		} else if _, ok := value.([]any); ok {
			j.Words, err = list(value)
		} else {
			err = errors.New("want a line for the shell, or a list of words")
		}
	case "after":
		j.afterNames, err = list(value)
	case "after-end":
		j.afterEndNames, err = list(value)
	default:
		if j.Options == nil {
			j.Options = map[string]string{}
		}
		j.Options[member], err = scalar(value)
	}
	return err
}

// scalar returns a string, a number or a truth value as text.
func scalar(value any) (string, error) {
	switch value.(type) {
	case string, json.Number, bool:
		return fmt.Sprint(value), nil
	}
	return "", errors.New("want text or a number")
}

// list takes a scalar as a list of one.
func list(value any) ([]string, error) {
	values, ok := value.([]any)
	if !ok {
		values = []any{value}
	}
	texts := make([]string, len(values))
	for i, v := range values {
		var err error
		texts[i], err = scalar(v)
		if err != nil {
			return nil, err
		}
	}
	return texts, nil
}
