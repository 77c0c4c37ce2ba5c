# A tag such as v0.1.0 publishes binaries that need only libc, Debian packages, and their checksums.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container:
      # The binary runs on this system's glibc and on every later one.
      image: rust:bookworm
      options: --init
    steps:
      - uses: actions/checkout@v6
      - name: Build
        run: |
          git config --global --add safe.directory "$PWD"
          LIBZ_SYS_STATIC=1 cargo build --locked --release --features vendored-openssl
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
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}
          path: dist

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v6
      - name: Build and test the client
        run: |
          rustup toolchain install stable --profile minimal
          cargo +stable test --locked --no-default-features --features vendored-openssl --test main
          cargo +stable build --locked --release --no-default-features --features vendored-openssl
          target/release/trueup validate examples/hello
          mkdir dist
          cp target/release/trueup "dist/trueup-macos-$(uname -m)"
      - uses: actions/upload-artifact@v6
        with:
          name: macos
          path: dist

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum trueup* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*
