package h5

import (
	"errors"
	"fmt"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// boolean is what h5py reads as numpy's bool.
var boolean = hdf5.Enum("FALSE", "TRUE")

// exponentBits has the floats that numpy lacks and HDF5 can describe. The others
// have no infinities, or no sign.
var exponentBits = map[string]byte{"bfloat16": 8, "float8_e5m2": 5, "float8_e4m3": 4, "float8_e3m4": 3}

// typeOf returns the type that h5py gives a fixed-size one. Elements keep their
// bytes, except that each Unicode string becomes a descriptor.
func typeOf(t dtype.Type) (hdf5.Type, error) {
	size := int(t.Size)
	switch t.Kind {
	case dtype.Bool:
		return boolean, nil
	case dtype.Int, dtype.Uint:
		return hdf5.Integer(size, t.Kind == dtype.Int), nil
	case dtype.Float:
		return hdf5.Float(size), nil
	case dtype.Complex:
		part := hdf5.Float(size / 2)
		return hdf5.Compound(t.Size, hdf5.Member{Name: "r", Type: part}, hdf5.Member{Name: "i", Offset: t.Size / 2, Type: part}), nil
	case dtype.Datetime, dtype.Timedelta:
		return hdf5.Opaque(size, "NUMPY:"+t.String()), nil // h5py.opaque_dtype
	case dtype.Bytes:
		return hdf5.Padded(size), nil
	case dtype.Unicode:
		return hdf5.String(), nil
	case dtype.Void:
		return hdf5.Opaque(size, ""), nil
	case dtype.Record:
		return recordOf(t.Fields)
	}
	if exponent, ok := exponentBits[t.Name]; ok {
		return hdf5.FloatWith(size, exponent), nil
	}
	return hdf5.Type{}, fmt.Errorf("HDF5 has no type for %.100q", t.String())
}

func recordOf(fields []dtype.Field) (hdf5.Type, error) {
	var members []hdf5.Member
	var size int64
	for _, f := range fields {
		if f.Name == "" {
			size += f.Size()
			continue
		}
		t, err := typeOf(f.Type)
		switch {
		case err != nil:
			return t, err
		case strings.Contains(f.Name, "\x00"):
			return t, errors.New("the name of a field holds NUL")
		case len(f.Shape) > hdf5.MaxRank:
			return t, errRank
		case len(f.Shape) > 0:
			t = hdf5.Array(t, f.Shape)
		}
		members = append(members, hdf5.Member{Name: f.Name, Offset: size, Type: t})
		size += t.Size()
	}
	record := hdf5.Compound(size, members...)
	switch {
	case len(members) == 0:
		return record, errors.New("a record has no named field")
	case !record.Fits():
		return record, errors.New("the fields take more than HDF5's 64 KiB to describe")
	}
	return record, nil
}
