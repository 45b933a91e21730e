# smartinstall pin, format 1. `smartinstall --no-pin` removes it.
case "$(command -v uv)" in /*) uv () (
    pins="${VIRTUAL_ENV-}/smartinstall-pin/pins.txt" subcommand= is_value=
    for word in "$@"; do
        shift
        set -- "$@" "$word"
        if [ -n "$is_value" ]; then is_value=; continue; fi
        case "$word" in
            --allow-insecure-host|--cache-dir|--cert|--color|--config-file|--directory|--preview-feature|\
            --preview-features|--project|--python-fetch|--python-preference|--trusted-host) is_value=1; continue ;;
            -*) continue ;;
        esac
        subcommand="$subcommand $word"
        if [ "$subcommand" = " pip install" ] && [ -f "$pins" ]; then
            set -- "$@" --constraint "$pins" --build-constraint "$pins"
            [ -z "${UV_CONSTRAINT-}" ] || set -- "$@" --constraint "$UV_CONSTRAINT"
            [ -z "${UV_BUILD_CONSTRAINT-}" ] || set -- "$@" --build-constraint "$UV_BUILD_CONSTRAINT"
        fi
    done
    command uv "$@"
) ;; esac
# end of the smartinstall pin
