package netcdf

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// MaxName is the longest name, in bytes: netCDF's 256, less nonCoordinate.
const MaxName = 240

// checkName refuses a name that netCDF-C could list but then not find or print.
func checkName(name string) error {
	switch {
	case len(name) > MaxName:
		return fmt.Errorf("the name is longer than %d bytes", MaxName)
	case name == "", name[0] == ' ', strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("netCDF names are not empty, do not start with a space, and hold no control character")
	case !utf8.ValidString(name), !norm.NFC.IsNormalString(name):
		return errors.New("netCDF names are Unicode in normal form C")
	}
	return nil
}

// checkMemberName is checkName for what becomes an HDF5 link.
func checkMemberName(name string) error {
	if name == "." || strings.Contains(name, "/") || strings.Contains(name, nonCoordinate) {
		return errors.New("the name is reserved in netCDF")
	}
	return checkName(name)
}
