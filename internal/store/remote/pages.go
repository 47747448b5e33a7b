package remote

import (
	"context"
	"errors"
	"fmt"
)

// MaxPages bounds a listing. Servers send a thousand names a page.
const MaxPages = 10_000

// EachPage calls page, with retries, first with an empty token and then with
// the one that it returned, until that is empty.
func (p Policy) EachPage(ctx context.Context, page func(token string) (next string, err error)) error {
	token := ""
	for range MaxPages {
		var next string
		if err := p.Do(ctx, func() (err error) { next, err = page(token); return err }); err != nil || next == "" {
			return err
		}
		if next == token {
			return errors.New("the server repeats one page of the listing")
		}
		token = next
	}
	return fmt.Errorf("the listing has over %d pages", MaxPages)
}
