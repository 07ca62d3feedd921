// Package docs checks every fenced block of README.md, CHANGELOG.md and docs/*.md.
//
//   - An sh block is run by bash, and every command in it must succeed.
//   - In a console block, each "$ " line is run, and must print the lines below it.
//   - A go block must be an excerpt of a Go file that a test runs: this package's
//     examples, or a program under examples/.
//
// Any other block needs one of these comments on the line above it:
//
//	<!-- file: NAME -->                the page's commands find the block in this file
//	<!-- not run: REASON -->           it needs something that a test cannot have
//	<!-- not run: `PREFIX` REASON -->  so do the lines that begin with PREFIX; the others run
//	<!-- in the checkout -->           it runs at the repository's root
//
// Each section of a page, from one "## " heading to the next, runs as one script in a
// directory of its own, with the files of testdata/PAGE.txtar. Two of those files may be
// named after the section's anchor ("top" before the first heading): ANCHOR.before
// prepares for its commands, and ANCHOR.after checks what they did.
//
// Commands and flags in prose and tables are parsed by TestTheManualNamesRealCommandsAndFlags,
// in cmd/bossworker/internal/cli.
package docs
