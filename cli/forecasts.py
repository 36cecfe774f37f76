"""Prints what a dry run found."""

from ..actors.rehearsal import OUTPUT_TOKENS_PER_CALL, OUTPUT_TOKENS_PER_CRITERION, Forecast
from .output import money, print_table, say


def print_forecasts(forecasts: dict[str, Forecast]) -> None:
    rows = (
        [
            name,
            *(f"{n:,}" for n in (it.judgments, it.skipped, it.calls, it.input_tokens, it.output_tokens)),
            money(it.cost),
        ]
        for name, it in forecasts.items()
    )
    print_table(["Judge", "To judge", "To skip", "Calls", "Tokens in", "Tokens out", "Cost"], rows)
    for name in (name for name, forecast in forecasts.items() if forecast.uncounted):
        say(f"\n{name} also has code or an agent, whose calls cannot be known beforehand and are not counted.")
    say(
        "\nNo call was made. Tokens and cost are estimates: four bytes to a token, nothing cached or retried, and\n"
        f"{OUTPUT_TOKENS_PER_CALL} tokens out for each call plus {OUTPUT_TOKENS_PER_CRITERION} for each criterion."
    )
