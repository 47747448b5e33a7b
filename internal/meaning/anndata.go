package meaning

import "github.com/zarrfs/zarrfs/internal/catalog"

const encodingType = "encoding-type"

// IsAbsentPart reports whether a member of an AnnData group, such as raw or X, only
// stands for None. In an .h5ad file anndata says that by having no such member.
func IsAbsentPart(group, member *catalog.Node) bool {
	return text(group.Attributes, encodingType) == "anndata" && text(member.Attributes, encodingType) == "null"
}
