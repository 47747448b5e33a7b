package chain

// TakesBytes reports whether a name means a bytes-to-bytes codec, such as a
// compressor or a checksum, in a Zarr format.
func TakesBytes(name string, format int) bool {
	_, d, ok := lookUp(name, format == 3)
	return ok && d.role == bytesToBytes
}
