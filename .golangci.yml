version: "2"

run:
  # Several checkouts on one machine may be linted at once.
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      # docs/architecture.md has the picture.
      rules:
        internal:
          files: ["${base-path}/internal/**"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/fs, desc: the insides import no public package}
            - {pkg: github.com/zarrfs/zarrfs/zarr, desc: the insides import no public package}
            - {pkg: github.com/zarrfs/zarrfs/gpu, desc: the insides import no public package}
            - {pkg: github.com/zarrfs/zarrfs/cache, desc: the insides import no public package}
            - {pkg: github.com/zarrfs/zarrfs/codec, desc: the insides import no public package}
        fuse:
          files: ["$all", "!${base-path}/internal/mount/**"]
          deny:
            - {pkg: github.com/hanwen/go-fuse, desc: only internal/mount knows FUSE}
        # fs → zarr → gpu → cache, and codec stands alone.
        fs:
          files: ["${base-path}/{zarr,gpu,cache,codec}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/fs, desc: files are above arrays}
            - {pkg: github.com/zarrfs/zarrfs/internal/mount, desc: files are above arrays}
            - {pkg: github.com/zarrfs/zarrfs/internal/vfs, desc: files are above arrays}
        zarr:
          files: ["${base-path}/{gpu,cache,codec}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/zarr, desc: zarr is above this}
        gpu:
          files: ["${base-path}/{cache,codec}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/gpu, desc: gpu is above this}
        cache:
          files: ["${base-path}/codec/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/cache, desc: codec stands alone}
        codec:
          files: ["${base-path}/{fs,zarr,gpu,cache}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/codec, desc: codec stands alone}
        # The layers inside, from the top. Each rule exempts its own layer and those above it.
        layer-kernel:
          files: ["${base-path}/internal/**", "!${base-path}/internal/{mount,daemon}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/internal/mount, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/daemon, desc: a higher layer}
        layer-files:
          files: ["${base-path}/internal/**", "!${base-path}/internal/{mount,daemon,vfs,errkind}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/internal/vfs, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/errkind, desc: a higher layer}
        layer-arrays:
          files: ["${base-path}/internal/**", "!${base-path}/internal/{mount,daemon,vfs,errkind,arrays,view,copier,verify,budget}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/internal/arrays, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/view, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/copier, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/verify, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/budget, desc: a higher layer}
        layer-chunks:
          files: ["${base-path}/internal/**", "!${base-path}/internal/{mount,daemon,vfs,errkind,arrays,view,copier,verify,budget,writeback,arrayio,encode}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/internal/writeback, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/arrayio, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/encode, desc: a higher layer}
        layer-sources:
          files: ["${base-path}/internal/**", "!${base-path}/internal/{mount,daemon,vfs,errkind,arrays,view,copier,verify,budget,writeback,arrayio,encode,objects,catalog,meaning,selection,separator,offload,ioctl}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/internal/catalog, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/meaning, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/selection, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/separator, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/offload, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/ioctl, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/objects, desc: a higher layer}
        layer-formats:
          files: ["${base-path}/internal/**", "!${base-path}/internal/{mount,daemon,vfs,errkind,arrays,view,copier,verify,budget,writeback,arrayio,encode,objects,catalog,meaning,selection,separator,offload,ioctl,metadata,chain,mem,store}/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/internal/metadata, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/chain, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/mem, desc: a higher layer}
            - {pkg: github.com/zarrfs/zarrfs/internal/store, desc: a higher layer}
        views:
          files: ["${base-path}/internal/view/**", "!$test"]
          deny:
            - {pkg: github.com/zarrfs/zarrfs/internal/arrays, desc: a view reads through view.Source}
            - {pkg: github.com/zarrfs/zarrfs/internal/arrayio, desc: a view reads through view.Source}
            - {pkg: github.com/zarrfs/zarrfs/internal/writeback, desc: a view reads through view.Source}
            - {pkg: github.com/zarrfs/zarrfs/internal/offload, desc: a view reads through view.Source}
    gocyclo:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    presets:
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
