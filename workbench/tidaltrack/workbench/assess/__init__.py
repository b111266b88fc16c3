"""Go or no-go for one patient, before the first fraction. docs/go-no-go.md gives the rules."""
