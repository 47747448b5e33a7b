package main

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"unsafe"

	"github.com/zarrfs/zarrfs/internal/store/locate"
)

var urlStart = regexp.MustCompile(`[A-Za-z][A-Za-z0-9+.-]*://`)

// splitWord finds the credentials of a URL that a word is or ends in, as
// --endpoint=URL does. The word is start + user + rest + query.
func splitWord(word string) (start, user, rest, query string) {
	at := urlStart.FindStringIndex(word)
	if at == nil {
		return word, "", "", ""
	}
	_, rest, _ = strings.Cut(locate.Redact(word[at[0]:]), "://")
	user, query, _ = strings.Cut(word[at[1]:], rest)
	return word[:at[1]], user, rest, query
}

// hideArguments removes credentials from the command line that every user can
// read, and leaves os.Args whole. Go's strings there are the very memory that
// the kernel shows, so this must run before anything keeps one.
func hideArguments() {
	for i, word := range os.Args {
		if start, user, rest, query := splitWord(word); user+query != "" {
			os.Args[i] = strings.Clone(word)
			memory := unsafe.Slice(unsafe.StringData(word), len(word))
			clear(memory[copy(memory, start+rest):])
		}
	}
}

// withoutSecrets is for a message that may quote a URL in the wrong place, as a
// path or a flag's value. Standard error is often a job's or a service's log.
func withoutSecrets(message string) string {
	for _, word := range os.Args {
		_, user, _, query := splitWord(word)
		for _, secret := range []string{user, query} {
			quoted := strconv.Quote(secret)
			message = strings.ReplaceAll(strings.ReplaceAll(message, quoted[1:len(quoted)-1], ""), secret, "")
		}
	}
	return message
}
