package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/zarr"
)

// sizeValue is a flag that counts bytes. Zero means that it was not given.
type sizeValue int64

var sizeSyntax = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) ?(?:([KMGTkmgt])i?)?[Bb]?$`)

func (v *sizeValue) Set(text string) error {
	parts := sizeSyntax.FindStringSubmatch(text)
	if parts == nil {
		return errors.New("expected a size such as 512M, 4G or 4GiB")
	}
	n, _ := strconv.ParseFloat(parts[1], 64) // too large a number is infinite
	if unit := strings.ToUpper(parts[2]); unit != "" {
		n = math.Ldexp(n, 10*(1+strings.Index("KMGT", unit)))
	}
	if n < 1 || n > grid.MaxProduct {
		return errors.New("the size is out of range")
	}
	*v = sizeValue(n)
	return nil
}

func (v *sizeValue) String() string { return strconv.FormatInt(int64(*v), 10) }
func (v *sizeValue) Type() string   { return "SIZE" }

// ttlValue is a flag such as 30s, 1h or forever.
type ttlValue time.Duration

func (v *ttlValue) Set(text string) error {
	d, err := time.ParseDuration(text)
	if text == "forever" {
		d, err = zarr.Forever, nil
	}
	if err != nil || d < 0 {
		return errors.New("expected a duration such as 30s or 1h, or forever")
	}
	*v = ttlValue(d)
	return nil
}

func (v *ttlValue) String() string { return time.Duration(*v).String() }
func (v *ttlValue) Type() string   { return "DURATION|forever" }

// shapeValue is a flag such as 100,200. The empty text has no dimensions.
type shapeValue []int64

func (v *shapeValue) Set(text string) error {
	shape := []int64{}
	if text != "" {
		for part := range strings.SplitSeq(text, ",") {
			n, err := strconv.ParseInt(strings.TrimSpace(part), 10, 64)
			if err != nil || n < 0 {
				return errors.New("expected lengths such as 100,200")
			}
			shape = append(shape, n)
		}
	}
	*v = shape
	return nil
}

func (v *shapeValue) String() string { return joinInts(*v, ",") }
func (v *shapeValue) Type() string   { return "N,N,..." }

func joinInts(numbers []int64, separator string) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = strconv.FormatInt(n, 10)
	}
	return strings.Join(words, separator)
}

// choiceValue is a flag that takes one of a few words.
type choiceValue[T ~string] struct {
	value   *T
	choices []T
}

// addChoice adds a choiceValue, whose default is what *value holds now.
func addChoice[T ~string](cmd *cobra.Command, value *T, name, usage string, choices ...T) {
	v := choiceValue[T]{value, choices}
	cmd.Flags().Var(v, name, usage)
	complete(cmd, name, strings.Split(v.Type(), "|"))
}

func (v choiceValue[T]) Set(text string) error {
	if !slices.Contains(v.choices, T(text)) {
		return fmt.Errorf("expected one of %s", v.Type())
	}
	*v.value = T(text)
	return nil
}

func (v choiceValue[T]) String() string { return string(*v.value) }

func (v choiceValue[T]) Type() string {
	words := make([]string, len(v.choices))
	for i, choice := range v.choices {
		words[i] = string(choice)
	}
	return strings.Join(words, "|")
}

// complete has shells offer words for a flag.
func complete(cmd *cobra.Command, flag string, words []string) {
	must(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// must is for cobra's calls that fail only if we misspell a flag.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// operands accepts the words that the command's Use line names after the command
// itself. Those in brackets may be left out.
func operands(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	switch {
	case len(args) > len(names):
		return fmt.Errorf("too many arguments: expected `zarrfs %s`", cmd.Use)
	case len(args) < len(names) && names[len(args)][0] != '[':
		return fmt.Errorf("%s is missing: expected `zarrfs %s`", names[len(args)], cmd.Use)
	case slices.Contains(args[:min(len(args), len(names)-strings.Count(cmd.Use, "["))], ""):
		// An unset shell variable must not come to mean the working directory.
		return fmt.Errorf("an argument is empty: expected `zarrfs %s`", cmd.Use)
	}
	return nil
}
