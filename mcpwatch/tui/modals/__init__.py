"""The screens that open on top of another: forms, lists to choose from, and the reader."""
