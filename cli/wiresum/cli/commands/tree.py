from typing import Annotated

import typer

from wiresum.cli.options import Json


def tree(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A name from 'wiresum jobs --all'.")],
    json: Json = False,
) -> None:
    """Draw the tree of switches that sums a job's tensors.

    \b
    Example:
      wiresum tree resnet
    """
    from wiresum.cli import output, views
    from wiresum.cli.connection import connect

    with connect() as (client, switch):
        found = client.tree(job)
    if json:
        output.show_json(switch=switch, **vars(found))
    else:
        title = output.heading("Tree", f"of job {found.job} on {output.name_switch(switch)}")
        output.show(title, views.draw_tree(found))
