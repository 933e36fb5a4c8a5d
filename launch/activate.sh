# For the launchers to source. Unless `python` has kgdist already, it installs $extras into .venv and uses that.
if ! python -P -c 'import kgdist' 2>/dev/null; then
  checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
  flock "$checkout/launch" "$checkout/launch/install.sh" "$extras" # nodes may share the checkout
  export PATH="$checkout/.venv/bin:$PATH"
fi
