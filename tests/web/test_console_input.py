"""Console statements over several lines, command options, encodings and inputs with a header."""

import json
from itertools import pairwise

from playwright.sync_api import expect

from support.web import WORD_COUNT_SCRIPT

SCHEMA = '"word, count:long"'


def test_pipeline_continues_on_the_next_line(console, api, store_directory):
    api.put_file(f"{store_directory}/in.txt", "a\t1\nb\t2\n")

    assert "not yet run" in console.run(f'pig.from("{store_directory}/in.txt", {SCHEMA})')
    assert "Cannot order by" in console.run('.take(1).orderBy("typo")')
    assert "not yet run" in console.run('  .orderBy("count DESC")')
    console.start(".take(1).")
    expect(console.prompt).to_have_value(".take(1).\n")
    assert console.run(f'.take(1).\nto("{store_directory}/out")') == ""

    assert console.run(f'fs.read("{store_directory}/out")') == "b\t2\n"
    assert "did not print one" in console.run('.to("other")')
    assert console.run(".5") == "0.5"


def test_open_bracket_continues_until_a_blank_line(console):
    console.start('print(")",')
    expect(console.prompt).to_have_value('print(")",\n')
    assert console.run('print(")",\n/\\(/)') == ") /\\(/"
    assert console.run("print(1,\n").startswith("SyntaxError")


def test_commands_accept_shell_options_and_patterns(console, api, store_directory):
    def list_paths(arguments):
        return [line.split()[-1] for line in console.run(f"#ls {arguments}").splitlines()]

    assert console.run(f"#mkdir -p {store_directory}/a1/b") == ""
    assert api.send("GET", "/api/files", path="-p").status == 404
    for name in ("a2", "c"):
        api.put_file(f"{store_directory}/{name}", "text")

    assert list_paths(f"-l {store_directory}/a*") == [
        f"{store_directory}/a1/",
        f"{store_directory}/a2",
    ]
    assert "has no" in console.run(f"#ls {store_directory}/z*")
    assert "no option -rx" in console.run(f"#rm -rx {store_directory}/c")
    removal = f"#rm -rf {store_directory}/a1 {store_directory}/absent"
    assert console.run(removal) == f"Removed {store_directory}/a1"
    assert console.run(removal) == "Nothing was removed."
    assert list_paths(store_directory) == ["a2", "c"]


def test_encoding_option_follows_the_advice_of_the_error(console, api, store_directory):
    api.put_file(f"{store_directory}/in.txt", "café\n".encode("cp1252"))
    api.put_file(f"{store_directory}/copy.js", "const map = (_, line, c) => c.write(line, 1);")
    source, output = f'"{store_directory}/in.txt"', f'"{store_directory}/out"'
    arguments, options = f'"{store_directory}/copy.js", {source}, {output}', '{encoding: "cp1252"}'

    assert options in console.run(f"fs.read({source})")
    assert console.run(f"fs.read({source}, {options})") == "café\n"
    assert options in console.run(f"runJs({arguments})")
    assert console.run(f"runJs({arguments}, {options}); fs.read({output})") == "café\t1\n"
    output = f'"{store_directory}/replaced"'
    pipeline = f'pig.from({source}, {{errors: "replace"}}).to({output}); fs.read({output})'
    assert console.run(pipeline) == "caf\ufffd\n"
    assert "Unknown text encoding" in console.run(f'fs.read({source}, {{encoding: "x"}})')
    assert "The options are" in console.run(f'fs.read({source}, {{charset: "x"}})')


def test_parse_and_pig_read_the_console_outputs(console, api, store_directory):
    rows = [('say "a,b"', 5), ("=1+1", 4), ("'-x", 3), ("word", 2), ("Total", None)]
    api.put_file(f"{store_directory}/in.txt", "".join(f"{w}\t{n or ''}\n" for w, n in rows))
    expected = [{"word": word, "count": count} for word, count in rows]

    def parse_file(name):
        code = f'JSON.stringify(parse(fs.read("{store_directory}/{name}"), {SCHEMA}))'
        return json.loads(console.run(code))

    names = ["in.txt", "a.tsv", "b.csv", "c.parquet", "d.txt"]
    for source, output in pairwise(names):
        pipeline = f'pig.from("{store_directory}/{source}", {SCHEMA})'
        assert console.run(f'{pipeline}.to("{store_directory}/{output}")') == ""
    for name in ("a.tsv", "b.csv", "d.txt"):
        assert parse_file(name) == expected
    assert "Parquet format" in console.run(f"#cat {store_directory}/c.parquet")

    api.put_file(f"{store_directory}/count.js", WORD_COUNT_SCRIPT)
    api.put_file(f"{store_directory}/words.txt", "a a\n")
    paths = ", ".join(f'"{store_directory}/{name}"' for name in ("count.js", "words.txt", "e.tsv"))
    assert console.run(f"runJs({paths})") == ""
    assert parse_file("e.tsv") == [{"word": "a", "count": 2}]


def test_parse_skips_each_header_and_counts_quoted_line_breaks(console):
    text = r'w\tn\r\n"a\nb"\t1\r\nw\tn\n5" disk\t2\n'
    output = console.run(f"parse('{text}', 'w, n:int')")
    assert output == r'[{w: "a\nb", n: 1}, {w: "5\" disk", n: 2}]'
    assert console.run(rf"parse('{text}c\tx', 'w, n:int')").startswith("On line 6,")
    assert "If that line is a header" in console.run(f"parse('{text}', 'a, b:int')")


def test_submission_error_names_the_path_at_fault(api, store_directory):
    script, directory = f"{store_directory}/js/count.js", f"{store_directory}/in"
    api.put_file(script, WORD_COUNT_SCRIPT)
    api.put_file(f"{directory}/a.txt", "a\n")
    for script_path, input_path, output_path, expected in [
        ("absent.js", directory, "new", "The script /absent.js is not in the store"),
        (directory, directory, "new", "must be one file"),
        (script, directory, directory, "overlaps the input"),
        (script, f"{store_directory}/i*/*.txt", directory, "overlaps the input"),
        (script, directory, f"{directory}/a.txt", "overlaps the input"),
        (script, directory, f"{store_directory}/js", "overlaps the script"),
    ]:
        steps = [{"kind": "map_reduce", "script": script_path}]
        job = {"inputs": [input_path], "steps": steps, "output": output_path}
        assert expected in api.send("POST", "/api/jobs", job).json["error"]
