"""A contract for import-linter, whose own can forbid named libraries but not all the others."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class LibrariesContract(Contract):
    """A package that `allowed` names, as `PACKAGE -> LIBRARY`, imports no other library."""

    allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        pairs = [entry.split(" -> ") for entry in self.allowed]
        always = {*sys.stdlib_module_names, *self.session_options["root_packages"]}
        illegal = []
        for module in sorted(graph.modules):
            libraries = {name for package, name in pairs if f"{module}.".startswith(f"{package}.")}
            if libraries:
                used = {
                    name.split(".")[0] for name in graph.find_modules_directly_imported_by(module)
                }
                illegal += [f"{module} -> {name}" for name in sorted(used - always - libraries)]
        return ContractCheck(kept=not illegal, metadata={"illegal": illegal})

    def render_broken_contract(self, check):
        for line in check.metadata["illegal"]:
            output.print_error(line)
