# shellcheck shell=bash
# ./dev demo. Further arguments go to `lockstep train`.

# Unpacks Debian's copy of Fashion-MNIST into the cache. It keeps package lists of its own, and so
# needs no root.
unpack_debian_fashion_mnist() (
  command -v apt-get >/dev/null || exit 1
  local work
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/lists/partial" "$work/cache"
  local apt=(timeout 60 apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache"
    -o Acquire::Retries=0 -o Acquire::http::Timeout=5)
  cd "$work" &&
    "${apt[@]}" update &&
    "${apt[@]}" download dataset-fashion-mnist &&
    dpkg-deb --extract dataset-fashion-mnist*.deb files &&
    mkdir -p "${cache:?}/data/fashion_mnist" &&
    mv files/usr/share/datasets/fashion-mnist/*-ubyte.gz "$cache/data/fashion_mnist"
)

# Prints the name of the best data set that can be had.
choose_demo_data() {
  local lockstep=$1
  if "$lockstep" dataset mnist >/dev/null; then
    echo mnist
  elif "$lockstep" dataset fashion_mnist >/dev/null 2>&1 ||
    unpack_debian_fashion_mnist >/dev/null 2>&1; then
    echo fashion_mnist
  else
    echo generated_digits
  fi
}

demo() {
  local lockstep=bazel-bin/cli/lockstep dataset data
  say "building; the first time takes about ten minutes on 2 cores"
  build_program
  dataset=$(choose_demo_data "$lockstep")
  case $dataset in
    mnist) data="MNIST" ;;
    fashion_mnist) data="Fashion-MNIST (images of clothes), NOT MNIST, which could not be had" ;;
    generated_digits) data="generated digits, NOT MNIST, which could not be had" ;;
  esac
  say "training on $data, with a coordinator, a parameter server and two workers"
  "$lockstep" train examples/mnist_lenet_bn.yaml --workers 2 --servers 1 \
    --set data.dataset="$dataset" --set device=cpu --set epochs=4 \
    --set 'schedule={kind: step, every_epochs: 3}' "$@"
  say "that was $data"
}
