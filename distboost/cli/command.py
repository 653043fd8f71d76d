"""Commands whose many options come in sections: a heading in the help, and one dictionary for the function."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import click

Values = dict[str, Any]


class Section(NamedTuple):
    heading: str
    argument: str  # receives those of the options that were given, by name; sections may share one
    options: list[click.Option]


def option(*names: str, **details: Any) -> click.Option:
    return click.Option(names, **details)


class Command(click.Command):
    def __init__(self, *args: Any, sections: Sequence[Section], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sections = sections
        self.params += [each for section in sections for each in section.options]

    def invoke(self, ctx: click.Context) -> Any:
        for section in self.sections:
            given = ctx.params.setdefault(section.argument, {})
            for each in section.options:
                if (value := ctx.params.pop(each.name)) not in (None, ()):
                    given[each.name] = list(value) if each.multiple else value
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = [each for section in self.sections for each in section.options]
        own = [each for each in self.get_params(ctx) if isinstance(each, click.Option) and each not in grouped]
        for heading, _, options in [Section("Options", "", own), *self.sections]:
            with formatter.section(heading):
                formatter.write_dl([record for each in options if (record := each.get_help_record(ctx))])
