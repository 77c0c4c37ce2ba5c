# A tag such as v0.1.0 publishes a binary that needs only libc, a Debian package, and their checksums.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    # The binary runs on this system's glibc and on every later one.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          rustup toolchain install stable --profile minimal
          LIBZ_SYS_STATIC=1 cargo +stable build --locked --release --features vendored-openssl
      - name: Try the binary
        run: |
          test "v$(target/release/trueup --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
          if readelf -d target/release/trueup | grep NEEDED | grep -vE '\[(libc|libm|libgcc_s|ld-linux)[.-]'; then
            echo "the binary needs more than libc" >&2
            exit 1
          fi
          target/release/trueup apply --local examples/hello
          target/release/trueup agent stop --drain
      - name: Package
        run: |
          .ci/package-deb target/release/trueup dist
          cp target/release/trueup "dist/trueup-linux-$(uname -m)"
          cd dist
          sha256sum trueup* > SHA256SUMS
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*
