name: Release
on:
  push:
    tags: ['v[0-9]*']
permissions: {contents: read}
defaults:
  run: {shell: bash}
jobs:
  test:
    uses: ./.github/workflows/ci.yaml
  build:
    needs: test
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    # The other systems have never been built, so the release goes out without any that fails.
    continue-on-error: ${{ matrix.runner != 'ubuntu-24.04' }}
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v4
    - run: rustup default 1.95
    - name: Check that the tag is the crates' version
      run: grep -F "version = \"${GITHUB_REF_NAME#v}\"" <(grep '^version' Cargo.toml)
    - if: runner.os == 'Linux'
      run: sudo apt-get update -q && sudo apt-get install -qy musl-tools buildah netavark ca-certificates
    - if: runner.os == 'Linux'
      uses: mamba-org/setup-micromamba@v2
    - run: cargo install --locked cargo-about@0.9.3 --features cli
    - run: .ci/release
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.runner }}
        path: target/dist
        if-no-files-found: error
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/download-artifact@v4
      with: {path: dist, merge-multiple: true}
    - name: Check the files
      working-directory: dist
      run: sha256sum --check ./*.sha256
    - name: Push each image for the architectures that were built
      run: |
        image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
        printenv GH_TOKEN | buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io
        for kind in image sync-image; do
          tag=$image${kind%image}
          tag=${tag/%sync-/-sync}
          buildah manifest create "$tag"
          for file in dist/*."$kind".tar; do buildah manifest add "$tag" "docker-archive:$file"; done
          buildah manifest push --all "$tag" "docker://$tag"
        done
        echo "The controller's image is $image. Syncs need $image-sync." >notes.md
    - name: Publish, as a pre-release if the version has a hyphen
      run: |
        gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --notes-file notes.md \
          --prerelease=${{ contains(github.ref_name, '-') }}
