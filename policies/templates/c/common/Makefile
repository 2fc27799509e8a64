SDK = .capstan/policies/sdk/c
CFLAGS = -g -Wall -Wextra -Werror

.PHONY: test
test:
	$(CC) $(CFLAGS) -I$(SDK) -o test_policy *.c $(SDK)/*.c -lm
	./test_policy
