# The steps that chat/build.sh and transcribe/build.sh share. They set `here` to their own folder, and source this.
target=$here/../../target
exporter=${EXPORTER_VENV:-$target/exporter}

# begin FOLDER: makes `work` there, with `result` in it. Earlier files stay whole until `finish`.
begin() {
    mkdir -p "$1"
    folder=$(CDPATH= cd -- "$1" && pwd)
    work=$(mktemp -d "$folder/work.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    result=$work/result
    mkdir "$result"
}

# export_unless_present FILE MODEL FLAGS...: sets `onnx` to MODEL if that is a folder with FILE, else to its export.
export_unless_present() {
    onnx=$2
    [ ! -f "$2/$1" ] || return 0
    if ! cmp -s "$here/../hub/requirements.txt" "$exporter/requirements.txt"; then
        echo "Installing the exporter in $exporter"
        python3 -m venv "$exporter"
        "$exporter/bin/pip" install --quiet --disable-pip-version-check -r "$here/../hub/requirements.txt"
        cp "$here/../hub/requirements.txt" "$exporter"
    fi
    PATH=$exporter/bin:$PATH
    onnx=$work/onnx
    shift
    echo "Exporting $1"
    # A good export also prints pages of warnings.
    if ! optimum-cli export onnx --model "$@" "$onnx" >"$work/export.log" 2>&1; then
        cat "$work/export.log" >&2
        exit 1
    fi
}

# finish PROGRAM: builds the Cargo package around the C in `result`, and moves it all to the folder.
finish() {
    GENERATED_DIR=$result cargo build --quiet --release --manifest-path "$here/Cargo.toml" --target-dir "$target/examples"
    cp "$target/examples/release/$1" "$result"
    mv -f "$result"/* "$folder"
    echo "Built $folder/$1"
}
