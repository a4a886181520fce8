"""The two promises of docs/compatibility.md."""
