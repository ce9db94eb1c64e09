"""`tidemill streaming`, the replacement for `hadoop jar hadoop-streaming.jar`."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tidemill.cli.options import format_examples, read_conf
from tidemill_core.errors import UsageError
from tidemill_core.hadoop_streaming.arguments import StreamingArguments

if TYPE_CHECKING:
    from tidemill_core.hadoop_streaming.job_builder import StreamingSubmission


def register_commands(app: typer.Typer) -> None:
    app.command(
        # Hadoop's options have one dash and multiple values, so StreamingArguments parses them.
        context_settings={
            "allow_extra_args": True,
            "ignore_unknown_options": True,
            "allow_interspersed_args": False,
        },
        add_help_option=False,
        epilog=format_examples(
            "tidemill streaming -input books -output counts \\",
            """  -mapper "tr -s ' ' '\\n'" -reducer "uniq -c" """.rstrip(),
        ),
    )(streaming)


def streaming(context: typer.Context) -> None:
    """Run a Hadoop Streaming job, with Hadoop's own options.

    This is a batch job whose mapper and reducer are commands. For input that keeps arriving, use
    tm.read_stream with `tidemill run`.

    \b
      -input PATH...       Files, directories or globs, or - for stdin. Repeatable.
      -output PATH         A directory that does not exist yet, or - for stdout.
      -mapper COMMAND      Reads records on stdin, and prints key TAB value.
      -combiner COMMAND    Pre-aggregates each mapper's output.
      -reducer COMMAND     Reads records sorted by key. Also NONE or aggregate.
      -numReduceTasks N    Default: 1. With 0, the job only maps.
      -files A,B#NAME      Files for each task's working directory. Also -file A.
      -archives A.tgz#DIR  Archives to extract there.
      -cmdenv NAME=VALUE   An environment variable for the commands. Repeatable.
      -inputformat CLASS   TextInputFormat, KeyValueTextInputFormat, NLineInputFormat,
                           CombineTextInputFormat or SequenceFile[AsText]InputFormat.
      -outputformat CLASS  TextOutputFormat, SequenceFileOutputFormat or NullOutputFormat.
      -partitioner CLASS   HashPartitioner or KeyFieldBasedPartitioner.
      -lazyOutput          Write no empty part files.
      -io keyonlytext      Lines are keys, with no values.
      -D NAME=VALUE        A Hadoop property. Also -conf FILE.xml.

    As in `tidemill run`: --cluster, --slots, --memory, --overwrite, --incremental, --detach,
    --json, --logs.
    """
    arguments = StreamingArguments(context.args)
    if not context.args or any(name in arguments for name in ("help", "h", "info")):
        print(context.get_help())
        raise typer.Exit(0 if context.args else 2)

    from tidemill.cli.job_monitor import RunOptions, run_and_report
    from tidemill.cli.output import print_message

    submission = load_submission(arguments)
    if submission.ignored:
        print_message(
            f"These have no effect on this job in Tidemill: {', '.join(submission.ignored)}"
        )
    slots = arguments.get_value("slots")
    if slots is not None and not slots.isdecimal():
        raise UsageError(f"--slots takes an integer, not {slots!r}.")
    run_options = RunOptions(
        cluster=arguments.get_value("cluster"),
        slots=None if slots is None else int(slots),
        memory=arguments.get_value("memory"),
        detach="detach" in arguments or "background" in arguments,
        json="json" in arguments,
        logs="logs" in arguments,
    )
    run_and_report(
        submission.job,
        submission.inputs,
        submission.output,
        run_options,
        overwrite="overwrite" in arguments,
        incremental="incremental" in arguments,
        **submission.options,
    )


def load_submission(arguments: StreamingArguments) -> StreamingSubmission:
    from tidemill_core.hadoop_streaming.job_builder import build_submission

    files = map(Path, arguments.get_values("conf", "additionalconfspec"))
    return build_submission(
        arguments, [pair for file in files for pair in read_conf(file, None).items()]
    )
