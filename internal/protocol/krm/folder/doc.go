// Package folder passes a package of resources on disk to a KRM function and
// writes the function's output back in place.
//
// A package is what kpt reads there: every Kptfile, .yaml, .yml and .json file below a folder, subpackages included,
// less what the .krmignore of its own package lists. Symbolic links and documents that are not resources are left out.
//
// Writing takes only values and changed comments from the function. The rest comes from the user's text, so a diff
// shows what the function meant to change and not how its YAML library likes to print. The steps, by file:
//
//   - match.go finds which document each returned resource was, and where it goes.
//   - merge.go puts the new values into the old node tree.
//   - comments.go decides which comments it has, from the texts as layout.go has scanned them.
//   - restore.go prints it with those, and with the old lines that the encoder would merely reformat.
//   - render.go parses the result again, and checks its values and comments.
//   - arrange.go joins the documents of each file.
//   - apply.go changes the disk, once every file has passed.
package folder
