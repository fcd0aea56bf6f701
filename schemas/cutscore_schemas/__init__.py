"""What crosses a boundary: banks, designs, studies, commands, events and their stored form."""
