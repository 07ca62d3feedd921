package template

import (
	"maps"
	"os"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A flow knows which inputs each variable of a command may hold. It ignores the
// order of commands and the scope of variables, so it errs on the safe side.
type flow struct {
	template *Template
	// wide also counts what only arithmetic can reach: a variable whose name is
	// merely mentioned, and whatever a command prints, which may come from a file.
	wide  bool
	holds map[string]inputSet
	// setsAnyName is true after the like of: read "$name".
	setsAnyName bool
}

type inputSet map[*placeholder]bool

var (
	identifier = newPattern(`[A-Za-z_]\w*`)
	// The shell fills these from arguments, stdin or the directory.
	filledByShell = newPattern(`^([@*_]|\d+|REPLY|MAPFILE|OPTARG|PWD|OLDPWD|BASH_REMATCH|BASH_ARGV|BASH_COMMAND|MATCH|match|argv)$`)
)

func newFlow(t *Template, scripts []*syntax.File, wide bool) *flow {
	f := &flow{template: t, wide: wide, holds: map[string]inputSet{}}
	for known := -1; known != f.size(); {
		known = f.size()
		for node := range allNodes(scripts) {
			f.noteAssignments(node)
		}
	}
	return f
}

func (f *flow) size() (n int) {
	for _, inputs := range f.holds {
		n += len(inputs)
	}
	return n
}

func (f *flow) assign(name string, inputs inputSet) {
	if f.holds[name] == nil {
		f.holds[name] = inputSet{}
	}
	maps.Copy(f.holds[name], inputs)
}

func (f *flow) noteAssignments(node syntax.Node) {
	switch node := node.(type) {
	case *syntax.Assign:
		if node.Name != nil {
			f.assign(node.Name.Value, f.inputsOf(node))
		}
	case *syntax.WordIter:
		f.assign(node.Name.Value, f.inputsOf(node))
		if !node.InPos.IsValid() { // it goes over "$@"
			f.assign(node.Name.Value, f.all())
		}
	case *syntax.ParamExp:
		if node.Param != nil && node.Exp != nil && (node.Exp.Op == syntax.AssignUnset || node.Exp.Op == syntax.AssignUnsetOrNull) {
			f.assign(node.Param.Value, f.inputsOf(node))
		}
	case *syntax.CallExpr:
		c := newCall(node)
		for i, word := range c.words {
			if match := assignment().FindStringSubmatch(word); match != nil { // as after env
				f.assign(match[1], f.inputsOf(c.args[i]))
			}
		}
		for _, name := range namesRead(c) {
			f.assign(name, f.all())
			f.setsAnyName = f.setsAnyName || strings.HasPrefix(name, "$")
		}
	}
}

// namesRead returns the variables that a builtin such as read may set.
func namesRead(c call) []string {
	c = c.from(commandStart(c.words))
	switch {
	case len(c.words) == 0:
	case slices.Contains([]string{"read", "mapfile", "readarray"}, c.words[0]):
		return c.words[1:]
	case c.words[0] == "printf":
		return c.valueOf(isVariableOption).words
	}
	return nil
}

func (f *flow) all() inputSet {
	inputs := inputSet{}
	for _, p := range f.template.placeholders {
		if p.fromInput() {
			inputs[p] = true
		}
	}
	return inputs
}

func (f *flow) variable(name string) inputSet {
	if f.setsAnyName || filledByShell.MatchString(name) {
		return f.all()
	}
	return f.holds[name]
}

// inputsOf returns the inputs whose text the value of node may hold.
func (f *flow) inputsOf(node syntax.Node) inputSet {
	inputs := inputSet{}
	syntax.Walk(node, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.ArithmExp:
			return false
		case *syntax.Lit:
			f.addText(inputs, node.Value)
		case *syntax.SglQuoted:
			f.addText(inputs, node.Value)
		case *syntax.ParamExp:
			if node.Length || !f.wide && quotesValue(node) {
				return false
			}
			if node.Excl {
				maps.Copy(inputs, f.all())
			} else if node.Param != nil {
				maps.Copy(inputs, f.variable(node.Param.Value))
			}
		case *syntax.CmdSubst:
			if f.wide {
				maps.Copy(inputs, f.all())
			}
			return !printsQuoted(node)
		}
		return true
	})
	return inputs
}

func (f *flow) addText(inputs inputSet, text string) {
	for _, p := range f.template.inputsIn(text) {
		inputs[p] = true
	}
	if f.wide {
		for _, name := range identifier().FindAllString(text, -1) {
			maps.Copy(inputs, f.variable(name))
		}
	}
}

// quotesValue finds ${name@Q}, whose result is safe as code.
func quotesValue(parameter *syntax.ParamExp) bool {
	return parameter.Exp != nil && parameter.Exp.Op == syntax.OtherParamOps && parameter.Exp.Word.Lit() == "Q"
}

// printsQuoted finds $(printf %q ...), whose result is safe as code.
func printsQuoted(substitution *syntax.CmdSubst) bool {
	if len(substitution.Stmts) != 1 {
		return false
	}
	words := newCall(substitution.Stmts[0].Cmd).words
	return len(words) > 1 && words[0] == "printf" && strings.TrimSpace(words[1]) == "%q"
}

// withNestedScripts returns a line, the scripts that it gives to eval or to other
// shells, and the exported functions that any of them calls.
func withNestedScripts(line *syntax.File, shell string) []*syntax.File {
	scripts := []*syntax.File{line}
	seen := map[string]bool{}
	add := func(source, name string) {
		if seen[source] {
			return
		}
		seen[source] = true
		// What does not parse is for another kind of shell, or is put together later.
		if script, err := parseScript(source, shell); err == nil {
			script.Name = name
			scripts = append(scripts, script)
		}
	}
	for i := 0; i < len(scripts); i++ {
		for node := range syntax.Preorder(scripts[i]) {
			stmt, ok := node.(*syntax.Stmt)
			if !ok {
				continue
			}
			if words := newCall(stmt.Cmd).words; len(words) > 0 && isFunction(words[0]) {
				variable := functionVariable(words[0])
				add(words[0]+" "+os.Getenv(variable), variable)
			}
			for _, u := range append(evaluatedWords(stmt, shell), streamedCode(stmt, nil)...) {
				if u.evaluation == nestedShell || u.evaluation == evalBuiltin {
					source, _ := unquote(u.word.Parts, false)
					add(source, "")
				}
			}
		}
	}
	return scripts
}

// variablesIn returns the names that scripts read, and those of the variables
// that hold them, if they are exported functions.
func variablesIn(scripts []*syntax.File) map[string]bool {
	names := map[string]bool{}
	for _, script := range scripts {
		if script.Name != "" {
			names[script.Name] = true
		}
		_ = walk(script, func(path []syntax.Node) error {
			name := ""
			switch node := path[len(path)-1].(type) {
			case *syntax.ParamExp:
				if node.Param != nil {
					name = node.Param.Value
				}
			case *syntax.Lit:
				name = when(evaluatedBy(path) == arithmetic, node.Value)
			}
			if syntax.ValidName(name) && name != "_" {
				names[name] = true
			}
			return nil
		})
	}
	return names
}
