package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
)

// roff is a manual page being written. cobra's own generator reads the help as
// Markdown, which would lose its tables and its asterisks.
type roff struct{ b strings.Builder }

// macro writes a request to the formatter.
func (r *roff) macro(line string) { r.b.WriteString(line + "\n") }

// text writes lines that print as they are, and can be pasted into a shell.
func (r *roff) text(lines string) {
	escape := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`)
	for line := range strings.SplitSeq(lines, "\n") {
		r.b.WriteString(`\&` + escape.Replace(line) + "\n")
	}
}

// item writes an entry of a list.
func (r *roff) item(term, description string) {
	r.macro(".TP\n.B")
	r.text(term)
	r.text(description)
}

// paragraphs lets the formatter fill a paragraph, unless it has indented lines.
func (r *roff) paragraphs(text string) {
	for paragraph := range strings.SplitSeq(strings.Trim(text, "\n"), "\n\n") {
		r.macro(".PP")
		if strings.Contains("\n"+paragraph, "\n ") {
			r.macro(".nf")
			r.text(paragraph)
			r.macro(".fi")
		} else {
			r.text(paragraph)
		}
	}
}

// flags rewrites the list that --help prints, so that both have the same groups.
func (r *roff) flags(help string) {
	for line := range strings.SplitSeq(help, "\n") {
		trimmed := strings.TrimSpace(line)
		names, usage, _ := strings.Cut(trimmed, "   ")
		switch {
		case trimmed == "" || trimmed == "Flags:":
		case line[0] != ' ':
			r.macro(".SS")
			r.text(strings.TrimSuffix(line, ":"))
		case trimmed[0] == '-':
			r.item(names, strings.TrimSpace(usage))
		default:
			r.text(trimmed)
		}
	}
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func page(cmd *cobra.Command) string {
	var r roff
	r.macro(fmt.Sprintf(".TH %s 1 \"\" bossworker\n.nh\n.ad l", strings.ToUpper(pageName(cmd))))
	r.macro(".SH NAME")
	r.text(pageName(cmd) + " - " + cmd.Short)
	r.macro(".SH SYNOPSIS")
	r.text(cmd.UseLine())
	if cmd.Long != "" {
		r.macro(".SH DESCRIPTION")
		r.paragraphs(cmd.Long)
	}
	if cmd.HasAvailableSubCommands() {
		r.macro(".SH COMMANDS")
		for _, child := range withDescendants(cmd)[1:] {
			r.item(pageName(child)+"(1)", child.Short)
		}
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	r.macro(".SH OPTIONS")
	r.flags(driver.FlagHelp(cmd.Flags()))
	if cmd.Example != "" {
		r.macro(".SH EXAMPLES")
		r.paragraphs(cmd.Example)
	}
	r.macro(".SH SEE ALSO")
	if cmd.HasParent() {
		r.text(pageName(cmd.Root()) + "(1).")
	}
	r.text("The whole manual is in the directory docs of the release archive.")
	return r.b.String()
}
