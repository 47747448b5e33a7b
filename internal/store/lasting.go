package store

import "regexp"

// provisional is what a store adds to the version of an object that is so new that it
// could still change unnoticed: a digest on a disk, and a random text from a server.
var provisional = regexp.MustCompile(`(~[0-9a-z]+|\n.*)$`)

// Lasting returns the part of a version that another process finds too, at any later
// time, if the object has not changed. It misses a change within the tick of the store's
// clock in which the object was written.
func (v Version) Lasting() Version { return Version(provisional.ReplaceAllString(string(v), "")) }
