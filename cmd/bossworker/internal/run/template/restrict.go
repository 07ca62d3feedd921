package template

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A rule says which values are safe where they are evaluated.
type rule struct {
	allows func(value string) bool
	flaw   string // of a value that it does not allow
}

var (
	wholeNumber = &rule{flaw: "is not a plain decimal integer", allows: func(value string) bool {
		n, err := strconv.ParseInt(value, 10, 64)
		return err == nil && strconv.FormatInt(n, 10) == value // a shell reads 010 as 8
	}}
	digitsInBase = &rule{flaw: "is not a number", allows: newPattern(`^[0-9A-Za-z]+$`).MatchString}
	plainText    = &rule{flaw: "is special to a shell", allows: func(value string) bool { return inert(strings.ReplaceAll(value, "=", "_")) }}
	notOption    = &rule{flaw: "begins with a hyphen", allows: func(value string) bool { return !strings.HasPrefix(value, "-") }}
	// The two halves of "$(" count even if they are apart, since the line may
	// remove what stands between them.
	noSubstitution = &rule{flaw: "could hold a command substitution", allows: func(value string) bool {
		bothHalves := strings.ContainsAny(value, "$<>") && strings.ContainsAny(value, "({")
		return !bothHalves && !strings.Contains(value, "`")
	}}
)

// A restriction is a rule for a placeholder's values, and the reason for it.
type restriction struct {
	rule   *rule
	reason *evaluation
}

// checkValues refuses a job whose inputs could run.
func (t *Template) checkValues(seq int, rows [][]string) error {
	for _, p := range t.placeholders {
		for _, r := range p.restrictions {
			for _, value := range p.values(seq, rows) {
				if !r.rule.allows(value) {
					return r.refuse(value)
				}
			}
		}
	}
	if t.evaluated == nil {
		return nil
	}
	// Arithmetic follows names, so one input could lead to any other.
	var values []string
	for _, p := range t.placeholders {
		values = append(values, p.values(seq, rows)...)
	}
	if all := strings.Join(slices.Compact(values), " "); !noSubstitution.allows(all) {
		return restriction{noSubstitution, t.evaluated}.refuse(all)
	}
	return nil
}

func (r restriction) refuse(value string) error {
	// The value comes last, so that the summary can fold these errors by their start.
	return fmt.Errorf("the input %s, and %s; %s\n(it is %q)", r.rule.flaw, r.reason.problem, r.reason.safeForm, text.Clip(value, 60))
}

// restrict deals with a placeholder that stands where it is evaluated.
func (t *Template) restrict(p *placeholder, e *evaluation) error {
	switch e.allowed {
	case nil:
		return e.refuse(p)
	case noSubstitution:
		t.evaluated = e
	default:
		p.restrictions = append(p.restrictions, restriction{e.allowed, e})
	}
	return nil
}

// A search finds where a command evaluates inputs as the arguments of builtins
// and programs, or after it has stored them.
type search struct {
	template        *Template
	narrow, wide    *flow
	arrays          map[string]bool
	storesEvaluator bool
	functions       map[string]*evaluation // those that evaluate their stdin
}

// restrictInputs refuses a command that would evaluate its inputs, or else notes
// which values are safe. It also learns which variables the command reads.
func (t *Template) restrictInputs(line *syntax.File) error {
	scripts := withNestedScripts(line, t.Shell)
	t.variables = variablesIn(scripts)
	s := &search{template: t, narrow: newFlow(t, scripts, false), wide: newFlow(t, scripts, true), arrays: arraysIn(scripts)}
	s.storesEvaluator, s.functions = storesEvaluator(scripts), functionsThatRunStdin(scripts)
	for _, script := range scripts {
		if err := walk(script, s.visit); err != nil {
			return err
		}
	}
	return s.checkUses(s.writtenScripts(scripts))
}

func (s *search) visit(path []syntax.Node) error {
	switch node := path[len(path)-1].(type) {
	case *syntax.Stmt:
		return s.checkStatement(node)
	case *syntax.ParamExp:
		s.reaches(node, evaluatesValue(node))
		s.reaches(node, evaluatedBy(path))
	case *syntax.CmdSubst:
		s.reaches(node, evaluatedBy(path))
	case *syntax.Lit, *syntax.SglQuoted:
		// The placeholders here are line.locate's concern; the names of variables are ours.
		if e := evaluatedBy(path); e == arithmetic || e == variableName {
			s.reachesByName(node, e)
		}
	case *syntax.DeclClause:
		// To a variable that is already an array, declare assigns "(...)" as a list.
		for _, arg := range node.Args {
			if arg.Name != nil && arg.Value != nil && s.arrays[arg.Name.Value] {
				s.reaches(arg.Value, variableName)
			}
		}
	}
	return nil
}

func (s *search) checkStatement(stmt *syntax.Stmt) error {
	c := newCall(stmt.Cmd)
	for _, name := range namesRead(c) {
		if slices.Contains(integerVariables, name) {
			s.template.evaluated = arithmetic
		}
	}
	if s.storesEvaluator && len(c.words) > 0 && strings.HasPrefix(c.words[0], "$") {
		for p := range s.narrow.all() {
			p.restrictions = append(p.restrictions, restriction{plainText, storedCommand})
		}
	}
	return s.checkUses(append(evaluatedWords(stmt, s.template.Shell), streamedCode(stmt, s.functions)...))
}

func (s *search) checkUses(uses []use) error {
	t := s.template
	for _, u := range uses {
		literal, _ := unquote(u.word.Parts, false)
		for _, p := range t.inputsIn(literal) {
			if err := t.restrict(p, u.evaluation); err != nil {
				return err
			}
		}
		for node := range syntax.Preorder(u.word) {
			switch node.(type) {
			case *syntax.ParamExp, *syntax.CmdSubst:
				s.reachesWithin(u.word, node, u.evaluation)
			case *syntax.Lit, *syntax.SglQuoted:
				if u.evaluation == arithmetic || u.evaluation == variableName && strings.Contains(literal, "[") {
					s.reachesByName(node, u.evaluation)
				}
			}
		}
	}
	return nil
}

// reachesWithin is reaches for an expansion in a word. As code, only the word's
// whole value counts: $(printf %q "$f") is safe, although "$f" is not.
func (s *search) reachesWithin(word *syntax.Word, expansion syntax.Node, e *evaluation) {
	if e.asCode {
		s.reaches(word, e)
	} else {
		s.reaches(expansion, e)
	}
}

// reaches notes that the value of node is evaluated as e, which may be nil.
func (s *search) reaches(node syntax.Node, e *evaluation) {
	switch {
	case e == nil || e == quotedDocument:
	case e.asCode:
		for p := range s.narrow.inputsOf(node) {
			p.restrictions = append(p.restrictions, restriction{plainText, e})
		}
	case e == sshOption:
		for p := range s.narrow.inputsOf(node) {
			p.restrictions = append(p.restrictions, restriction{notOption, e})
		}
	case len(s.wide.inputsOf(node)) > 0:
		s.template.evaluated = e
	}
}

// reachesByName is reaches for the variables that literal text names.
func (s *search) reachesByName(node syntax.Node, e *evaluation) {
	literal, _ := unquote([]syntax.WordPart{node.(syntax.WordPart)}, true)
	for _, name := range identifier().FindAllString(literal, -1) {
		if len(s.wide.variable(name)) > 0 {
			s.template.evaluated = e
		}
	}
}

func arraysIn(scripts []*syntax.File) map[string]bool {
	arrays := map[string]bool{}
	for node := range allNodes(scripts) {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil && (node.Array != nil || node.Index != nil) {
				arrays[node.Name.Value] = true
			}
		case *syntax.DeclClause:
			for _, arg := range node.Args {
				if arg.Name != nil && declares(node, "aA") {
					arrays[arg.Name.Value] = true
				}
			}
		}
	}
	return arrays
}

// storesEvaluator reports whether the scripts put the name of a command that
// evaluates into a variable, as in c=eval.
func storesEvaluator(scripts []*syntax.File) bool {
	functions := map[string]bool{}
	var stored []string
	for node := range allNodes(scripts) {
		if function, ok := node.(*syntax.FuncDecl); ok && function.Name != nil {
			functions[function.Name.Value] = true
		}
	}
	for node := range allNodes(scripts) {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Value != nil {
				stored = append(stored, unquoteAll([]*syntax.Word{node.Value})...)
			}
		case *syntax.CallExpr:
			if words := unquoteAll(node.Args); len(words) > 1 && functions[words[0]] {
				stored = append(stored, words[1])
			}
		}
	}
	return slices.Contains(stored, "eval") || slices.Contains(stored, "let") || slices.ContainsFunc(stored, isShell)
}
