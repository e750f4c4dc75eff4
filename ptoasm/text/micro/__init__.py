"""Reading and writing micro operations. These modules are imported only for a kernel that has some."""
