package main

import (
	"fmt"
	"html"
	"strings"
)

type group struct {
	title string
	bars  []bar
}

type bar struct {
	label, colour string
	seconds       float64
}

// chart draws groups of bars as SVG. Each group has its own linear scale, from zero.
func chart(groups []group) string {
	const width, margin, barsAt, longest, line = 760, 16, 230, 450, 22
	var body strings.Builder
	text := func(x, y int, attributes, words string) {
		fmt.Fprintf(&body, "<text x='%d' y='%d' %s>%s</text>\n", x, y, attributes, html.EscapeString(words))
	}
	y := 0
	for _, g := range groups {
		y += line + margin/2
		text(margin, y, "font-weight='bold'", g.title)
		slowest := 0.0
		for _, b := range g.bars {
			slowest = max(slowest, b.seconds)
		}
		for _, b := range g.bars {
			y += line
			length := max(int(longest*b.seconds/slowest), 1)
			text(barsAt-8, y, "text-anchor='end'", b.label)
			fmt.Fprintf(&body, "<rect x='%d' y='%d' width='%d' height='16' fill='%s'/>\n", barsAt, y-13, length, b.colour)
			text(barsAt+length+6, y, "", duration(b.seconds))
		}
	}
	y += line + margin/2
	text(margin, y, "fill='#57606a'", "Time taken: shorter is better. Each group has its own scale. The origin is simulated.")
	return fmt.Sprintf("<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='13'>\n"+
		"<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", width, y+margin, &body)
}
