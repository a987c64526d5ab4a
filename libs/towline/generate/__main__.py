"""Prints Towline's own CRDs, as deploy/base/crds.yaml holds them."""

from towline.generate.install import towline_crds
from towline.generate.yaml_stream import dump_documents

if __name__ == "__main__":
    print("# Generated from Towline's own types by `make crds`.")
    print(dump_documents(towline_crds()), end="")
