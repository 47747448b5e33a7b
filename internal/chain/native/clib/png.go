package clib

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/dynlib"
)

type png struct {
	unread                     []byte
	onError, onWarning, onRead uintptr

	create                    func(version string, data, onError, onWarning uintptr) uintptr
	createInfo                func(p uintptr) uintptr
	destroy                   func(p, info, endInfo *uintptr)
	setRead                   func(p, data, callback uintptr)
	expand, swap, handleAdam7 func(p uintptr)
	readInfo, update, readEnd func(p, info uintptr)
	width, height             func(p, info uintptr) uint32
	channels, depth           func(p, info uintptr) uint8
	readImage                 func(p uintptr, rows **byte)
}

func (l *png) bind(lib *dynlib.Library) error {
	err := lib.Bind(map[string]any{
		"png_create_read_struct": &l.create, "png_create_info_struct": &l.createInfo, "png_destroy_read_struct": &l.destroy,
		"png_set_read_fn": &l.setRead, "png_set_expand": &l.expand, "png_set_swap": &l.swap,
		"png_set_interlace_handling": &l.handleAdam7, "png_read_info": &l.readInfo, "png_read_update_info": &l.update,
		"png_get_image_width": &l.width, "png_get_image_height": &l.height, "png_get_channels": &l.channels,
		"png_get_bit_depth": &l.depth, "png_read_image": &l.readImage, "png_read_end": &l.readEnd,
	})
	if err != nil {
		return err
	}
	l.onError = dynlib.Callback(func(_ uintptr, text *byte) { panic(jump{errors.New(unix.BytePtrToString(text))}) })
	l.onWarning = dynlib.Callback(func(_, _ uintptr) {})
	l.onRead = dynlib.Callback(func(_ uintptr, into *byte, size int) {
		if size > len(l.unread) {
			panic(jump{errCutShort})
		}
		l.unread = l.unread[copy(unsafe.Slice(into, size), l.unread):]
	})
	return nil
}

func (l *png) Decode(dst, src []byte, job *Job) (err error) {
	defer land(&err)
	l.unread = src
	p := l.create("1.6.0", 0, l.onError, l.onWarning)
	info := l.createInfo(p)
	defer l.destroy(&p, &info, nil)
	l.setRead(p, 0, l.onRead)
	l.readInfo(p, info)
	l.expand(p)
	l.swap(p)
	l.handleAdam7(p)
	l.update(p, info)
	stored, height := Sample{Size: int(l.depth(p, info)) / 8}, l.height(p, info)
	pixels, err := job.Sample.Fit(dst, Count(l.width(p, info), height, uint32(l.channels(p, info))), stored)
	if err != nil {
		return err
	}
	l.readImage(p, &rowsOf(pixels, height)[0])
	l.readEnd(p, 0)
	job.Sample.Widen(dst, stored)
	return nil
}
