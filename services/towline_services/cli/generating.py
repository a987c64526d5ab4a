"""The commands that print YAML, and need no cluster."""

import click


@click.command()
@click.argument("target")
def crds(target: str) -> None:
    """Print the CRDs of TARGET's kinds."""
    from towline import targets
    from towline.generate.install import operator_crds
    from towline.generate.yaml_stream import dump_documents

    click.echo(dump_documents(operator_crds(targets.load(target))), nl=False)


COMMANDS = [crds]
