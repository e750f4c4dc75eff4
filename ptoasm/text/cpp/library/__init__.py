"""The PTO library as the reader sees it: its header, and what each of its functions becomes."""
