import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from snaketune.model.placeholders import COMMON, check, names_in, substitute

VARIABLES = {"params.x": "V", "flags": "A[@]"}
SHOW = "show() { printf '%s\\0' \"$@\"; }"

# Each prints the value between < and >. The > keeps $(...) from dropping its last line breaks.
FORMS = [
    r"show \<{params.x}\>",
    "show '<{params.x}>'",
    'show "<{params.x}>"',
    'show "<"\'{params.x}\'">"',
    r"show $'\x3c{params.x}\x3e'",
    r""": $'it\'s' "it's" it\'s; show '<'{params.x}'>'""",
    "# it's {params.x}\nshow '<'{params.x}'>' # \"",
    "show \"$(printf '<%s>' {params.x})\"",
    'show "$(printf \'<%s>\' "{params.x}")"',
    "show \"$(printf %s \"$(printf '<%s>' '{params.x}')\")\"",
    "show \"`printf '<%s>' {params.x}`\"",
    "show \"$(case a in a) printf '<%s>' {params.x};; esac)\"",
    'show "<${UNSET:-{params.x}}>"',
    "(n=1; ((n << n)); : $((n << n)) ${#n}\nshow '<'{params.x}'>')",
    "show \"$(cat <<< '<'{params.x}'>')\"",
    'show "$(cat <<EOF\n<{params.x}>\nEOF\n)"',
    "show \"$(cat <<-END-1\n\t$(printf '<%s>' {params.x})\n\tEND-1\n)\"",
    "show \"$(cat <<'EOF'\n<{params.x}>\nEOF\n)\"",
    ": <<A <<'B C'\nit's\nA\n\"\nB C\nshow '<'{params.x}'>'",
]
TEXT = st.text(st.sampled_from(" \t\n\\'\"$`{}()*?~!#;&|<>-=aé") | st.characters(codec="utf-8"))
ARGUMENT = TEXT.map(lambda text: text.replace("\0", ""))


def run(command, value="", *flags):
    script = f'{SHOW}; V=$1; A=("${{@:2}}")\n{substitute(command, VARIABLES.get)}'
    done = subprocess.run(["bash", "-c", script, "bash", value, *flags], capture_output=True)
    assert done.stderr == b""
    return done.stdout.decode()


@settings(max_examples=40)
@given(ARGUMENT)
@example("a b; $(echo x) 'q' {y}")
@example("=1+1")
@example("* \\\nEOF\n{params.x}\n")
def test_any_text_arrives_unchanged_as_one_argument(value):
    assert run("\n".join(FORMS), value) == f"<{value}>\0" * len(FORMS)


def test_empty_text_is_still_an_argument():
    assert run("show a {params.x} '{params.x}' b") == "a\0\0\0b\0"


@settings(max_examples=15)
@given(st.lists(ARGUMENT, min_size=1, max_size=4))
def test_flags_arrive_as_one_argument_each_quoted_or_not(flags):
    printed = run("show {flags}; show \"{flags}\"; show '{flags}'", "", *flags)
    assert printed.split("\0")[:-1] == flags * 3


def test_the_rest_of_a_quoted_here_document_stays_literal():
    body = '$HOME `x` \\$ \\\\ "a" END \\\n\\{params.x} $(y) \\'
    assert run(f"cat <<'E'\n{body}\nE\necho $V", "v") == body.replace("{params.x}", "v") + "\nv\n"


@pytest.mark.parametrize(
    "command",
    [
        "echo ${HOME} ${hash} ${number:-1} \\{hash} {a,b} {1..3} {}",
        "awk '{print}' f | awk '{next} {exit} {print $1}' | jq '{x}'",
        "cp {params.json,results.json} /backup",
        "find . -exec rm {} \\; ; f() { ls; }; exec {fd}<file",
        """python -c 'print(f"{name} {flag} {numbers} {output} {params.x:.3f} {x!r}")'""",
        """python -c "print(f'{x} {end}', {'a': 1}, {k: v for k, v in d})" """,
        r"""python -c "print(f\"{x}\", '{input}'.format(input=1))" """,
        "python - <<'EOF'\nprint(f'{attempts}', f'''\n{start}''', '$a')\nEOF",
        "true # {trail_dir}",
    ],
)
def test_other_braces_are_neither_refused_nor_touched(command):
    check(command, COMMON, ["x"])
    known = {*COMMON, "params.x"}
    assert substitute(command, lambda name: "V" if name in known else None) == command


def test_python_sees_its_own_braces_and_ours():
    command = sys.executable + """ -c 'x = {"a": 1}; print(f"{x}", {params.x})'"""
    assert run(command, "0.5") == "{'a': 1} 0.5\n"


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("x {trail_dir}", "{trial_dir}?"),
        ("x -f'{TRIAL_DIR}'", "{trial_dir}?"),
        ("python -c \"open('{trial-dir}/a')\"", "{trial_dir}?"),
        ("x {hsah}", "{hash}?"),
        ("x {lr}", "{params.lr}?"),
        ("x {param.lr}", "{params.lr}?"),
        ("x '{config.lr}'", "{params.lr}?"),
        ("x {params.lrr}", "Did you mean 'lr'?"),
        ("cat <<'E'\n{params.depth}\nE", "Use one of: lr"),
        ("x {input}", "no value in this command"),
    ],
)
def test_a_near_miss_is_refused(command, fix):
    with pytest.raises(ValueError) as caught:
        check(command, COMMON, ["lr"])
    assert fix in str(caught.value)


def test_names_are_those_that_would_be_filled():
    assert names_in("a {input} '{params.b c}' ${x} \\{y} # {output}") == ["input", "params.b c"]


@given(st.lists(st.sampled_from([*"'\"`()\\#\n ", "$(", "$'", "<<E", "<<'E'", "E", "{x}"])))
def test_broken_shell_without_placeholders_passes_through(pieces):
    assert substitute("".join(pieces), VARIABLES.get) == "".join(pieces)
