"""Why a parent is to be reconciled, most urgent first."""

import enum


class Priority(enum.IntEnum):
    EDIT = 0
    CHILD = 1
    RESYNC = 2
