package store

// Upgrade brings a state to the current format, and does nothing else.
func Upgrade(dir string) error {
	f, err := openFile(dir)
	if err != nil {
		return err
	}
	return f.close()
}
