package compress

import (
	"bytes"
	"compress/bzip2"

	writer "github.com/dsnet/compress/bzip2"
)

// DecodeBzip2 decodes one or more bzip2 streams.
func DecodeBzip2(dst, src []byte) (int, error) {
	return readAll(dst, bzip2.NewReader(bytes.NewReader(src)))
}

// EncodeBzip2 appends a bzip2 stream.
func EncodeBzip2(dst, src []byte, level int) ([]byte, error) {
	output := appender{dst}
	level = min(max(level, writer.BestSpeed), writer.BestCompression)
	w, err := writer.NewWriter(&output, &writer.WriterConfig{Level: level})
	if err != nil {
		return nil, err
	}
	return output.finish(w, src)
}
