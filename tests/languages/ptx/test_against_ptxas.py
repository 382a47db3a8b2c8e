"""`ptxas` folds constants, so for most forms NVIDIA's own answer can be read from the SASS, with no GPU."""

import re
import subprocess

import ptx_forms
import pytest

from qdlab.run.cuda import assembler

PER_FORM = 40
MOVE = re.compile(r"(?:U?MOV|IMAD\.MOV(?:\.U32)?|CS2R) (U?R\d+), (?:RZ, RZ, )?(-?0x\w+|U?R\d+|S?U?RZ)")
STORE = re.compile(r"STG\.E\.64 \[R\d+\.64(?:\+(0x\w+))?\], R(\d+|Z)")


def constant_kernel(name, form, rows):
    blocks = [
        ptx_forms.applied(
            form, lambda at, row=row: f"mov.b64 %w, {row[at]:#x};", f"st.volatile.global.b64 [%out+{8 * n}], %w;"
        )
        for n, row in enumerate(rows)
    ]
    body = f".reg .b64 %out; ld.param.u64 %out, [out];\n{''.join(blocks)}"
    return f".visible .entry {name}(.param .u64 out) {{\n{body}\n}}\n"


def stored_constants(sass):
    """By the number of the word, for the stores whose two registers were last set by plain moves."""
    known, found = {}, {}
    for line in re.findall(r"\*/\s+(.*?) ?;", sass.replace(".reuse", "").replace(".STRONG.SYS", "")):
        if re.search("CALL|BRA|BSYNC|RET", line):
            known.clear()
        known |= dict.fromkeys(("RZ", "URZ", "SRZ"), 0)
        if store := STORE.fullmatch(line):
            pair = (0, 0) if store[2] == "Z" else [known.get(f"R{int(store[2]) + at}") for at in range(2)]
            found |= {} if None in pair else {int(store[1] or "0", 16) // 8: pair[0] | pair[1] << 32}
        elif target := re.search(r" (U?R)(\d+),", line):
            move, is_pair = MOVE.fullmatch(line), re.search(r"CS2R|\.64|F64|S64|U64|WIDE|^D", line)
            value = move and (int(move[2], 16) % (1 << 32) if "x" in move[2] else known.get(move[2]))
            known |= {f"{target[1]}{int(target[2]) + at}": value for at in range(2 if is_pair else 1)}
    return found


@pytest.mark.parametrize("part", range(2))
def test_each_form_gives_what_ptxas_folds_it_to(part, sass, tmp_path):
    found = list(ptx_forms.emulated(ptx_forms.FORMS[part::2], PER_FORM))
    text = "".join(constant_kernel(f"k{at}", form, rows) for at, (form, rows, _) in enumerate(found))
    (tmp_path / "k.ptx").write_text(ptx_forms.HEADER + text)
    subprocess.run([assembler.find("ptxas"), "-arch=sm_89", "k.ptx", "-o", "k.cubin"], cwd=tmp_path, check=True)
    listing = subprocess.check_output([assembler.find("nvdisasm"), "--print-code", "k.cubin"], cwd=tmp_path, text=True)
    parts = re.split(r"^k(\d+):$", listing, flags=re.MULTILINE)
    folded = {int(at): stored_constants(code) for at, code in zip(parts[1::2], parts[2::2], strict=True)}
    wrong = [
        f"{form.spelled} {', '.join(map(hex, rows[row]))}: {ours[row]:#x}, and {theirs:#x} by ptxas"
        for at, (form, rows, ours) in enumerate(found)
        for row, theirs in folded[at].items()
        if not ptx_forms.are_same(form, rows[row], ours[row], theirs)
    ]
    assert not wrong, "\n".join(wrong)
    assert sum(map(bool, folded.values())) > len(found) / 2
