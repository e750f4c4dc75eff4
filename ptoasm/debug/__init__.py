"""The debugger: a run that can be stopped, looked at, changed and rewound."""
