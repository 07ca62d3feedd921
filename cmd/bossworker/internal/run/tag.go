package run

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A tagger makes the text before each line of a job's output.
type tagger struct {
	text *template.Text // nil for --tag
}

func newTagger(f *OutputFlags, plan *Plan) (tagger, error) {
	if f.TagText == "" {
		return tagger{}, nil
	}
	if f.live() && strings.Contains(f.TagText, "{%}") {
		return tagger{}, errors.New("--tagstring: a job's slot is known only when it has ended, so {%} does not go with --line-buffer or -u")
	}
	parsed, err := plan.Command.ParseText(f.TagText)
	if err != nil {
		return tagger{}, fmt.Errorf("--tagstring: %w", err)
	}
	return tagger{text: parsed}, nil
}

// tag escapes the control characters of inputs, and keeps those that the user put in the text.
func (t tagger) tag(b Batch, slot int) string {
	if t.text == nil {
		return text.Line(b.String())
	}
	rows := make([][]string, len(b.Rows))
	for i, row := range b.Rows {
		for _, value := range row {
			rows[i] = append(rows[i], text.Line(value))
		}
	}
	return strings.ReplaceAll(t.text.Expand(b.Seq, rows), command.SlotMark, strconv.Itoa(slot))
}
