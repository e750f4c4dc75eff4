"""The steps of micro operations. They are imported only for a kernel that has some."""
