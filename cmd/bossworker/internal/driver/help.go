package driver

import (
	"strings"

	"github.com/spf13/pflag"
)

// groupAnnotation holds the heading under which --help lists a flag.
const groupAnnotation = "group"

// Group lists the flags that register adds to fs under a heading in --help.
func Group(fs *pflag.FlagSet, heading string, register func()) {
	before := map[string]bool{}
	fs.VisitAll(func(flag *pflag.Flag) { before[flag.Name] = true })
	register()
	fs.VisitAll(func(flag *pflag.Flag) {
		if !before[flag.Name] {
			Regroup(fs, heading, flag.Name)
		}
	})
}

// Regroup moves flags that fs already has under a heading.
func Regroup(fs *pflag.FlagSet, heading string, names ...string) {
	for _, name := range names {
		_ = fs.SetAnnotation(name, groupAnnotation, []string{heading})
	}
}

// FlagHelp describes the flags of fs by group. Those without a group come last.
func FlagHelp(fs *pflag.FlagSet) string {
	var headings []string
	groups := map[string]*pflag.FlagSet{}
	others := &pflag.FlagSet{}
	fs.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		group := others
		if annotation := flag.Annotations[groupAnnotation]; annotation != nil {
			heading := annotation[0]
			if groups[heading] == nil {
				headings = append(headings, heading)
				groups[heading] = &pflag.FlagSet{}
			}
			group = groups[heading]
		}
		group.AddFlag(flag)
	})
	var sections []string
	for _, heading := range headings {
		sections = append(sections, heading+":\n"+groups[heading].FlagUsages())
	}
	if others.HasFlags() && len(headings) > 0 {
		sections = append(sections, "Other flags:\n"+others.FlagUsages())
	} else if others.HasFlags() {
		sections = append(sections, "Flags:\n"+others.FlagUsages())
	}
	return strings.TrimRight(strings.Join(sections, "\n"), "\n")
}
