package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// race runs the contenders by turns, so that a change in the machine's mood hits
// them alike. It returns their medians, ours first.
func (r row) race(rounds int) ([]float64, error) {
	contenders := append([]peer{{name: "bossworker", measure: r.ours}}, r.peers...)
	figures := make([][]float64, len(contenders))
	for range min(rounds, cmp.Or(r.rounds, rounds)) {
		for i, c := range contenders {
			figure, err := c.measure()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			figures[i] = append(figures[i], figure)
		}
	}
	medians := make([]float64, len(contenders))
	for i, f := range figures {
		slices.Sort(f)
		medians[i] = (f[(len(f)-1)/2] + f[len(f)/2]) / 2
	}
	return medians, nil
}

// advantage returns how many times better ours is than theirs.
func (r row) advantage(ours, theirs float64) float64 {
	if r.lowerIsBetter {
		return theirs / ours
	}
	return ours / theirs
}

func (r row) format(ours float64, theirs []float64) string {
	var peers, marks []string
	ratio, shown := math.Inf(1), ""
	for i, p := range r.peers {
		text := p.name + " " + figure(theirs[i])
		if p.reference {
			text = "(" + text + ")"
		} else {
			ratio = min(ratio, r.advantage(ours, theirs[i]))
			shown = figure(ratio) + "×"
		}
		peers = append(peers, text)
	}
	mark := func(target float64, text string, met bool) {
		if target != 0 {
			marks = append(marks, fmt.Sprintf(text+": %s", figure(target), map[bool]string{true: "met", false: "**missed**"}[met]))
		}
	}
	mark(r.must, "must %s×", ratio >= r.must)
	mark(r.aim, "aim %s×", ratio >= r.aim)
	mark(r.bound, "bound %s", r.advantage(ours, r.bound) >= 1)
	return fmt.Sprintf("| %s | %s %s | %s | %s | %s |", r.work, figure(ours), r.unit, strings.Join(peers, "; "), shown, strings.Join(marks, "; "))
}

// figure rounds to three significant digits, and groups thousands.
func figure(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'e', 2, 64), 64)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	for at := len(text) - 3; rounded >= 1000 && at > 0 && !math.IsInf(x, 0); at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}
