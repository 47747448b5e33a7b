package meaning

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// wktCode matches the compact WKT of a CRS that is neither compound nor bound, and whose
// last part is its own EPSG code.
var wktCode = regexp.MustCompile(`(?s)^(?:PROJ|GEOG)CR?S\[.*,(?:ID|AUTHORITY)\["EPSG","?(\d+)"?\](?:,REMARK\["[^"]*"\])?\]$`)

// EPSG returns the code of a CRS that has just two axes, or zero.
func (c CRS) EPSG() int64 {
	wkt := c.CompactWKT()
	digits, ok := strings.CutPrefix(c.Code, "EPSG:")
	if match := wktCode.FindStringSubmatch(wkt); match != nil {
		digits = match[1]
	} else if c.Code == "OGC:CRS84" {
		digits = "4326" // They differ in the order of their axes, which no transform heeds.
	} else if !ok || strings.HasPrefix(wkt, "COMP") {
		return 0
	}
	code, _ := strconv.ParseInt(digits, 10, 64)
	return code
}

// CompactWKT returns the WKT without the spaces and line breaks that lay it out.
func (c CRS) CompactWKT() string {
	quoted := false
	return strings.Map(func(r rune) rune {
		if quoted = quoted != (r == '"'); unicode.IsControl(r) || !quoted && r == ' ' {
			return -1
		}
		return r
	}, c.WKT)
}
