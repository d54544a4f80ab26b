#!/bin/sh
# Creates or updates .venv for `make install`, from the root of a clone. The Makefile describes TORCH and PYTHON.
set -eu

python_version=$(cat .python-version)

exit_with_error() {
    echo "Error: $*" >&2
    exit 1
}

# Prints the installation directory of the interpreter $1. Fails unless it runs and has the required version.
get_base_prefix() {
    "$1" -c "import sys; assert sys.version.startswith('$python_version.'); print(sys.base_prefix)" 2>/dev/null
}

# Prints the path of an interpreter of the required version. If the machine has none, uv downloads one.
find_python() {
    for candidate in "python$python_version" python3; do
        if get_base_prefix "$candidate" >/dev/null; then
            command -v "$candidate"
            return
        fi
    done
    echo "Python $python_version is not on PATH. Getting it with uv." >&2
    clone_directory=$PWD
    # In the clone, pyenv's python3 fails, because .python-version names a version that pyenv lacks.
    cd /
    if ! uv=$(command -v uv); then
        python3 -m venv --clear "$clone_directory/.uv" >&2 || return
        "$clone_directory/.uv/bin/python" -m pip install --quiet --only-binary :all: uv >&2 || return
        uv=$clone_directory/.uv/bin/uv
    fi
    "$uv" python install --no-bin "$python_version" >&2 || return
    "$uv" python find --managed-python --system "$python_version"
}

torch_build=${TORCH:-$(cat .venv/torch-build 2>/dev/null || echo latest)}
case $torch_build in
latest) constraints_file=constraints.txt ;;
v100) constraints_file=constraints-v100.txt ;;
*) exit_with_error "Unknown TORCH '$torch_build'. Give TORCH=latest or TORCH=v100." ;;
esac

requested_prefix=
if [ -n "${PYTHON:-}" ]; then
    requested_prefix=$(get_base_prefix "$PYTHON") ||
        exit_with_error "PYTHON=$PYTHON is not Python $python_version. Give one that is, or leave PYTHON unset."
fi

# A pattern that matches nothing is left as it is.
set -- .venv/lib/*/site-packages/torch-*.dist-info
case $1 in
*/torch-2.10.*) installed_build=v100 ;;
*/torch-[0-9]*) installed_build=latest ;;
*) installed_build=$(cat .venv/torch-build 2>/dev/null || echo "$torch_build") ;;
esac

if [ ! -e .venv ]; then
    reason="there is none"
elif ! installed_prefix=$(get_base_prefix .venv/bin/python); then
    reason="the existing one has no Python $python_version"
elif [ "${requested_prefix:-$installed_prefix}" != "$installed_prefix" ]; then
    reason="the existing one was not made with PYTHON=$PYTHON"
elif [ "$installed_build" != "$torch_build" ]; then
    # The CUDA packages of two builds have different names but the same files, so pip can't replace one by the other.
    reason="the existing one has another build of torch than TORCH=$torch_build"
else
    reason=
fi

if [ -n "$reason" ]; then
    python=${PYTHON:-$(find_python)} ||
        exit_with_error "Python $python_version could not be downloaded. Install it, and give make PYTHON=PATH."
    # PYTHON may be the interpreter of the environment that is about to be deleted.
    python=$("$python" -c "import sys; print(sys._base_executable)")
    echo "Creating .venv with $python, because $reason."
    rm -rf .venv
    "$python" -m venv .venv
fi
echo "$torch_build" >.venv/torch-build

# The clone's path is in the checksum because an editable installation and the scripts in .venv/bin contain it.
checksum=$(pwd -P | cat - pyproject.toml "$constraints_file" | cksum)
if [ "$checksum" != "$(cat .venv/installed 2>/dev/null || true)" ]; then
    .venv/bin/python -m pip --version >/dev/null 2>&1 || .venv/bin/python -m ensurepip --default-pip
    # An isolated build would ignore the pinned version of setuptools.
    .venv/bin/python -m pip install --constraint "$constraints_file" setuptools
    .venv/bin/python -m pip install --constraint "$constraints_file" --no-build-isolation --editable ".[test]"
    echo "$checksum" >.venv/installed
fi
