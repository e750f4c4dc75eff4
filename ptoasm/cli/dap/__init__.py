"""`ptoasm dap`: the debugger of the prompt, behind the debug adapter protocol."""
