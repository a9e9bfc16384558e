package main

import (
	"bytes"
	"fmt"
	"html"
	"time"
)

// The picture's measures, in pixels.
const (
	width, left, right = 880, 70, 20
	top, heading, row  = 44, 26, 11
)

const waitingColour, downloadColour, startColour = "#d5d9de", "#2a6fbb", "#e69f00"

// picture draws each set-up's median boot, with a row for each service.
func picture(all []series) []byte {
	var longest time.Duration
	height := top
	for _, s := range all {
		longest, height = max(longest, s.median().released), height+heading+row*len(s.median().services)
	}
	x := func(t time.Duration) float64 { return left + (width-left-right)*t.Seconds()/longest.Seconds() }

	var svg bytes.Buffer
	text := func(x float64, y int, style, words string) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d" %s>%s</text>`+"\n", x, y, style, html.EscapeString(words))
	}
	box := func(from, to float64, y, height int, colour string) {
		if to > from {
			fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", from, y, to-from, height, colour)
		}
	}
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n", width, height+30)
	box(0, width, 0, height+30, "white")
	for i, key := range [][2]string{{waitingColour, "booting, waiting"}, {downloadColour, "downloading"}, {startColour, "unpacking, starting, waiting for a probe"}} {
		at := float64(left + 150*i)
		box(at, at+12, 14, 12, key[0])
		text(at+17, 24, "", key[1])
	}
	for t := time.Duration(0); t <= longest; t += 5 * time.Second {
		box(x(t), x(t)+1, top, height-top+6, "#eef0f2")
		text(x(t), height+20, `text-anchor="middle"`, fmt.Sprintf("%.0f s", t.Seconds()))
	}

	y := top
	for _, s := range all {
		b := s.median()
		text(left, y+heading-8, `font-weight="bold"`, fmt.Sprintf("%s: released after %.1f s", s.name, b.released.Seconds()))
		y += heading
		box(x(b.released), x(b.released)+2, y-2, row*len(b.services)+2, "black")
		for _, service := range b.services {
			text(left-6, y+row-3, `text-anchor="end" font-size="10"`, service.name)
			box(x(0), x(service.ready), y, row-2, waitingColour)
			box(x(service.asked), x(service.downloaded), y, row-2, downloadColour)
			box(x(max(service.downloaded, b.registered)), x(service.ready), y, row-2, startColour)
			y += row
		}
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
