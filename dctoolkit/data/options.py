"""What a user can say about how data is to be read."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read data where it cannot be told from the data. None means "find out".

    Args:
        skip_unreadable: Go on without the files that do not decode.
        label_column: The column of a table, or the key of a data set's items, that holds labels.
        image_column: The column that holds images, or the names of their files.
        split_column: The column that says train, val or test; `"none"` trains on every row.
        image_folder: Where a label table's images are, if not beside it or in a folder there.
    """

    skip_unreadable: bool = False
    label_column: str | None = None
    image_column: str | None = None
    split_column: str | None = None
    image_folder: str | None = None
