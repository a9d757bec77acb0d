"""The command's exit statuses. tyro exits with 2 on a usage error."""

SUCCESS, ERROR, NOT_PASSED, INTERRUPTED = 0, 1, 3, 130
