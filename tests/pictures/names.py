"""Names that a page, a formula or a graph could mistake for its own syntax."""

HOSTILE = [
    "<script>document.title='ran'</script>",
    '"><img src=x onerror="document.title=\'ran\'">',
    r"$\notacommand{$ cost",
    "</td></table></svg><!--",
    "&lt;b&gt; {{ 7 * 7 }} \\N",
]
