package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Exit codes that mount(8) passes on as its own.
const (
	helperUsage  = 1
	helperFailed = 32
)

// ignoredOptions are for mount(8) and systemd, or describe every zarrfs mount.
var ignoredOptions = []string{
	"", "defaults", "auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "owner", "group", "comment",
	"dev", "nodev", "suid", "nosuid", "exec", "noexec", "async", "default_permissions",
	"atime", "noatime", "relatime", "norelatime", "nodiratime", "lazytime",
}

// isMountHelper reports whether mount(8) started us, through a link such as
// /sbin/mount.zarrfs.
func isMountHelper(program string) bool { return strings.HasPrefix(filepath.Base(program), "mount.") }

func runMountHelper(args []string) int {
	command, err := translateHelper(args)
	switch {
	case err != nil:
		complain(err)
		return helperUsage
	case command != nil && run(command) != exitOK:
		return helperFailed
	}
	return exitOK
}

// translateHelper turns "STORE DIR [-sfnv] [-o OPTIONS] [-t TYPE]" into the
// arguments of `zarrfs mount`, or nil if mount(8) is only pretending.
func translateHelper(args []string) ([]string, error) {
	var words, options []string
	var switches string
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case (arg == "-o" || arg == "-t") && i+1 < len(args):
			if i++; arg == "-o" {
				options = append(options, strings.Split(args[i], ",")...)
			}
		case !strings.HasPrefix(arg, "-"):
			words = append(words, arg)
		case strings.Trim(arg[1:], "sfnv") == "":
			switches += arg
		default:
			return nil, fmt.Errorf("mount.zarrfs does not take %q", arg)
		}
	}
	if len(words) != 2 {
		return nil, errors.New("usage: mount.zarrfs STORE DIR [-sfnv] [-o OPTIONS]")
	}
	command := append([]string{"mount"}, words...)
	for _, option := range options {
		flag, err := translateOption(option)
		if err != nil && !strings.Contains(switches, "s") {
			return nil, err
		}
		if flag != "" {
			command = append(command, flag)
		}
	}
	if strings.Contains(switches, "f") {
		return nil, nil
	}
	return command, nil
}

// translateOption returns the flag for one option of /etc/fstab, or "".
func translateOption(option string) (string, error) {
	name, value, hasValue := strings.Cut(option, "=")
	flag := strings.ReplaceAll(name, "_", "-")
	known := newMount(nil).Flags().Lookup(flag)
	switch {
	case slices.Contains(ignoredOptions, name), strings.HasPrefix(strings.ToLower(name), "x-"):
		return "", nil
	case name == "ro":
		return "--rw=false", nil
	case known == nil, flag == "foreground":
		return "", fmt.Errorf("unknown mount option %q", name)
	case !hasValue && known.NoOptDefVal == "":
		return "", fmt.Errorf("the mount option %q needs a value", name)
	case !hasValue:
		return "--" + flag, nil
	case flag == "views", flag == "chunks", flag == "shards":
		// Commas separate options, so lists use colons.
		value = strings.ReplaceAll(value, ":", ",")
	}
	return "--" + flag + "=" + value, nil
}
